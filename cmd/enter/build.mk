all: $(BUILD)/libexec/runtier/runtier-enter

$(BUILD)/libexec/runtier/runtier-enter: $(call program,enter,runtime)
	$(link_static)
