# make soak kills runtier's processes at random moments, KILLS times. make scale shows how time and memory grow.
KILLS ?= 1000
SEED ?= 1
SOAK = $(AS_ROOT) unshare --pid --fork --mount-proc --net --kill-child test/soak/soak.py $(abspath $(BUILD))/bin/runtier

.PHONY: soak test-soak scale
soak:
	$(call prepare,demo test,all)
	$(SOAK) $(KILLS) $(SEED)

test-soak: all
	@$(call selected_names,soak) >/dev/null
	$(SOAK) 60 $(SEED)

scale:
	$(call prepare,demo scale,all)
	@$(AS_ROOT) test/soak/scale.py $(abspath $(BUILD))/bin/runtier
