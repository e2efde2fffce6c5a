all: $(BUILD)/libexec/runtier/runtier-pod

$(BUILD)/libexec/runtier/runtier-pod: $(call program,pod,bundles runtime)
	$(link_static)
