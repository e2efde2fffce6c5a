RUNTIER_SOURCES += $(wildcard cmd/bench/*.c)
UNIT_SOURCES += $(patsubst %,cmd/bench/%.c,compare page plot results results_file statistics table)

$(BUILD)/plain/cmd/bench/workloads.o: cmd/bench/workloads.py
