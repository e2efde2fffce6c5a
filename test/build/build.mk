.PHONY: test-build

test-build:
	$(call unittest,test/build)
