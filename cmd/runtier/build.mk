$(call host_program,bin/runtier,runtier,$(LAYERS),$(LIBRARIES))

UNIT_SOURCES += $(patsubst %,cmd/runtier/bench/%.c,compare page plot results results_file statistics table)

$(call embedders,cmd/runtier/bench/workloads.c): cmd/runtier/bench/workloads.py
$(call embedders,cmd/runtier/bench/port.c): cmd/runtier/bench/port_server.py
