.PHONY: test-agents test-frameworks speed-client

test-agents: all
	$(WITH_RUNTIER) PYTHONPATH=$(abspath clients/python/src) $(call unittest,test/agents)

# TEST selects whole frameworks, since each has an environment of its own.
FRAMEWORK_NAMES = $(shell awk '/^[a-z]/ { print $$1 }' test/frameworks/environments)
test-frameworks:
	$(call prepare,demo test,all)
	@names=$$($(call selected_names,$(FRAMEWORK_NAMES))) && test/frameworks/install $(BUILD)/frameworks $$names && \
		$(WITH_RUNTIER) test/frameworks/run $(BUILD)/frameworks $$names

speed-client:
	$(call prepare,demo,all)
	@$(AS_ROOT) env PYTHONPATH=clients/python/src /usr/bin/python3 -B test/speed/client.py $(BUILD)/bin/runtier
