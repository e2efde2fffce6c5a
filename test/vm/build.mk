# make test-vm runs the end-to-end tests on cgroup v2 under systemd, in QEMU. test-vm-quick runs one test of each limit
# and verdict.
test-vm-quick: VM_TESTS := limits/the_job_gets_its_memory limits/pids_is_exact limits/cpu_time_stays limits/disk_caps \
	verdicts/every_verdict streams/output_is_cut systemd/ privilege/without_root*_on_runc privilege/without_root_what

.PHONY: test-vm test-vm-quick
test-vm test-vm-quick:
	$(call prepare,demo test vm,all $(BUILD)/test/e2e)
	$(AS_ROOT) test/vm/run $(BUILD) $(call criterion,$(BUILD)/test/e2e --jobs 2,$(VM_TESTS))
