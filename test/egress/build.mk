.PHONY: test-egress speed-egress

test-egress: all
	$(WITH_RUNTIER) $(call unittest,test/egress)

# In QEMU, whose kernel is old enough for Debian's gVisor to take a veth.
.PHONY: test-egress-vm
test-egress-vm:
	$(call prepare,demo test vm,all)
	$(AS_ROOT) test/vm/run $(BUILD) env RUNTIER=$(abspath $(BUILD))/bin/runtier $(call unittest,test/egress -v,OnRunsc)

speed-egress:
	$(call prepare,demo test,all)
	@$(AS_ROOT) test/speed/egress.py $(BUILD)/bin/runtier
