.PHONY: test-server speed-server speed-batch

# These tests mostly wait, so more of them run at once than there may be CPUs.
test-server: all
	$(WITH_RUNTIER) $(call unittest,test/server --jobs 4)

speed-server:
	$(call prepare,demo test,all)
	@$(AS_ROOT) test/speed/server.py $(BUILD)/bin/runtier

# HUMANEVAL names a copy of HumanEval.jsonl.
speed-batch:
	$(call prepare,demo test,all)
	@$(AS_ROOT) test/speed/batch.py $(BUILD)/bin/runtier $(or $(HUMANEVAL),$(error set HUMANEVAL to the path of HumanEval.jsonl))
