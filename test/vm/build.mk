# make test-vm runs the end-to-end tests on cgroup v2 under systemd, in QEMU. SUBSET=quick picks one test of each limit
# and verdict.
QUICK_TESTS := limits/the_job_gets_its_memory* limits/pids_is_exact* limits/cpu_time_stays* limits/disk_caps* \
	verdicts/every_verdict* streams/output_is_cut* systemd/* privilege/without_root*_on_runc privilege/without_root_what*
empty :=
VM_FILTER := $(if $(filter quick,$(SUBSET)),--filter '@($(subst $(empty) $(empty),|,$(strip $(QUICK_TESTS))))')

.PHONY: test-vm
test-vm:
	@packaging/install-deps demo test vm
	@$(MAKE) -s -j$(JOBS) all $(BUILD)/test/e2e
	$(AS_ROOT) test/vm/run $(BUILD) $(BUILD)/test/e2e --jobs 2 $(VM_FILTER) $(TESTFLAGS)
