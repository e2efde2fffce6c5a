.PHONY: test-page

# SHOTS=DIR keeps screenshots.
test-page:
	$(call prepare,demo page,all)
	$(WITH_RUNTIER) SHOTS=$(SHOTS) $(call unittest,test/page)
