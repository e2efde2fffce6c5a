# The server's tests against host programs that are built with ASan and UBSan. A report from any process fails the run.
# What runs inside a sandbox is static or links nothing, so it is copied from the plain build.
SANITIZER_REPORTS := $(abspath $(BUILD))/sanitized/reports
SANITIZED_COPIES := $(patsubst %,$(BUILD)/sanitized/libexec/runtier/runtier-%,init enter probe compat.so)

# The collector runs in the middle of a report, so it is not sanitized itself.
$(BUILD)/sanitized/test/sanitized/reports.o: SANITIZERS := -DREPORTS_PATH='"$(SANITIZER_REPORTS)"'

$(SANITIZED_COPIES): $(BUILD)/sanitized/%: $(BUILD)/%
	@mkdir -p $(@D)
	cp -f $< $@

.PHONY: all-sanitized test-sanitized
all-sanitized: $(SANITIZED_COPIES)

test-sanitized:
	$(call prepare,demo test,all-sanitized)
	@rm -f $(SANITIZER_REPORTS) && truncate -s 1M $(SANITIZER_REPORTS)
	$(AS_ROOT) env RUNTIER=$(abspath $(BUILD))/sanitized/bin/runtier RUNTIER_TEST_SANITIZED=1 $(call unittest,test/server --jobs 3); \
		tests=$$?; ! tr -d '\0' <$(SANITIZER_REPORTS) | grep -a '' && exit $$tests
