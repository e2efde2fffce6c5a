.PHONY: test-server speed-server

test-server: all
	$(AS_ROOT) env RUNTIER=$(abspath $(BUILD))/bin/runtier /usr/bin/python3 -B -m unittest discover -s test/server $(TESTFLAGS)

speed-server:
	@packaging/install-deps demo test
	@$(MAKE) -s -j$(JOBS) all
	@$(AS_ROOT) test/speed/server.py $(BUILD)/bin/runtier
