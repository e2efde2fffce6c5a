.PHONY: test-page

# SHOTS=DIR keeps screenshots.
test-page:
	@packaging/install-deps demo page
	@$(MAKE) -s -j$(JOBS) all
	$(AS_ROOT) env RUNTIER=$(abspath $(BUILD))/bin/runtier SHOTS=$(SHOTS) \
		/usr/bin/python3 -B -m unittest discover -s test/page $(TESTFLAGS)
