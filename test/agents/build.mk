.PHONY: test-agents test-frameworks speed-client

AGENT_SETTINGS = env RUNTIER=$(abspath $(BUILD))/bin/runtier

test-agents: all
	$(AS_ROOT) $(AGENT_SETTINGS) PYTHONPATH=$(abspath clients/python/src) \
		/usr/bin/python3 -B -m unittest discover -s test/agents $(TESTFLAGS)

# FRAMEWORKS="autogen mcp" picks some.
test-frameworks:
	@packaging/install-deps demo test
	@$(MAKE) -s -j$(JOBS) all
	@test/frameworks/install $(BUILD)/frameworks $(FRAMEWORKS)
	@$(AS_ROOT) $(AGENT_SETTINGS) test/frameworks/run $(BUILD)/frameworks $(FRAMEWORKS)

speed-client:
	@packaging/install-deps demo
	@$(MAKE) -s -j$(JOBS) all
	@$(AS_ROOT) env PYTHONPATH=clients/python/src /usr/bin/python3 -B test/speed/client.py $(BUILD)/bin/runtier
