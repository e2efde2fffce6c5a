.PHONY: test-deps

test-deps:
	/usr/bin/python3 -B -m unittest discover -s test/deps $(TESTFLAGS)
