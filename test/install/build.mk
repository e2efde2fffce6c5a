.PHONY: test-install
test-install:
	@packaging/install-deps demo deb install
	@$(MAKE) -s deb
	$(AS_ROOT) test/install/in-overlay env BUILD=$(abspath $(BUILD)) $(call unittest,test/install)
