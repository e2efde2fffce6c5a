.PHONY: test-images speed-images

test-images:
	@packaging/install-deps demo images
	@$(MAKE) -s -j$(JOBS) all
	$(AS_ROOT) env RUNTIER=$(abspath $(BUILD))/bin/runtier /usr/bin/python3 -B -m unittest discover -s test/images $(TESTFLAGS)

speed-images:
	@packaging/install-deps demo images
	@$(MAKE) -s -j$(JOBS) all
	@$(AS_ROOT) test/speed/images.py $(BUILD)/bin/runtier
