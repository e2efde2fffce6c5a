.PHONY: test-server speed-server

# These tests mostly wait, so more of them run at once than there may be CPUs.
test-server: all
	$(WITH_RUNTIER) $(call unittest,test/server --jobs 4)

speed-server:
	$(call prepare,demo test,all)
	@$(AS_ROOT) test/speed/server.py $(BUILD)/bin/runtier
