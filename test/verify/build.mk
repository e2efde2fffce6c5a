# runtier with one protection taken away, as RUNTIER_WEAKEN says. The product itself has no such switch.
WEAKENED := job_run config_write broker_prepare kernel_is_same lease_clear \
	cgroup_limit_memory cgroup_limit_tasks cgroup_limit_cpu volume_open

$(BUILD)/test/e2e: | $(BUILD)/test/runtier-weakened

$(BUILD)/test/runtier-weakened: $(BUILD)/plain/test/verify/weaken.o $(BUILD)/bin/runtier
	@mkdir -p $(@D)
	$(CC) -pie $(LINKING) $(WEAKENED:%=-Wl,--wrap=%) $< \
		$(call program,runtier,$(LAYERS)) $(LIBRARIES) -o $@
