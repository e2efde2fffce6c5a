UNIT_SOURCES += $(patsubst %,cmd/runtier/bench/%.c,compare page plot results results_file statistics table)

$(BUILD)/plain/cmd/bench/workloads.o: cmd/runtier/bench/workloads.py
