.PHONY: test-server speed-server

test-server: all
	$(WITH_RUNTIER) $(call unittest,test/server)

speed-server:
	$(call prepare,demo test,all)
	@$(AS_ROOT) test/speed/server.py $(BUILD)/bin/runtier
