# make soak kills runtier's processes at random moments, KILLS times. make soak-volumes does so while sessions
# write, pause and are copied. make scale shows how time and memory grow.
KILLS ?= 1000
SEED ?= 1
soak = $(AS_ROOT) unshare --pid --fork --mount-proc --net --kill-child test/soak/$(1).py $(abspath $(BUILD))/bin/runtier $(2) $(SEED)

.PHONY: soak soak-volumes test-soak scale
soak:
	$(call prepare,demo test,all)
	$(call soak,soak,$(KILLS))

soak-volumes: KILLS = 300
soak-volumes:
	$(call prepare,demo test,all)
	$(call soak,volumes,$(KILLS))

test-soak: all
	@$(call selected_names,soak) >/dev/null
	$(call soak,soak,60)
	$(call soak,volumes,15)

scale:
	$(call prepare,demo scale,all)
	@$(AS_ROOT) test/soak/scale.py $(abspath $(BUILD))/bin/runtier
