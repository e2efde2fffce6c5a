all: $(BUILD)/libexec/runtier/runtier-probe

$(BUILD)/libexec/runtier/runtier-probe: $(call program,probe,runtime)
	$(link_static)
