all: $(BUILD)/libexec/runtier/runtier-image

# A program of its own, so that a job's start never pays for loading libarchive.
$(BUILD)/libexec/runtier/runtier-image: $(call program,image,bundles seccomp runtime)
	@mkdir -p $(@D)
	$(CC) -pie $(LINKING) $(LDFLAGS) $^ $(LIBRARIES) -larchive -lz -o $@
