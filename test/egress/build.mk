.PHONY: test-egress speed-egress

EGRESS_TESTS = env RUNTIER=$(abspath $(BUILD))/bin/runtier /usr/bin/python3 -B -m unittest discover -s test/egress

test-egress: all
	$(AS_ROOT) $(EGRESS_TESTS) $(TESTFLAGS)

# In QEMU, whose kernel is old enough for Debian's gVisor to take a veth.
.PHONY: test-egress-vm
test-egress-vm:
	@packaging/install-deps demo test vm
	@$(MAKE) -s -j$(JOBS) all
	$(AS_ROOT) test/vm/run $(BUILD) $(EGRESS_TESTS) -v -k OnRunsc $(TESTFLAGS)

speed-egress:
	@packaging/install-deps demo test
	@$(MAKE) -s -j$(JOBS) all
	@$(AS_ROOT) test/speed/egress.py $(BUILD)/bin/runtier
