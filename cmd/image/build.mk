IMAGE_SOURCES := $(wildcard cmd/image/*.c runtime/base/*.c) bundles/images/accounts.c bundles/images/image_record.c \
	runtime/policy/image_names.c seccomp/confine.c

all: $(BUILD)/libexec/runtier/runtier-image

# A program of its own, so that a job's start never pays for loading libarchive.
$(BUILD)/libexec/runtier/runtier-image: $(call objects,plain,$(IMAGE_SOURCES))
	@mkdir -p $(@D)
	$(CC) -pie $(LINKING) $(LDFLAGS) $^ $(LIBRARIES) -larchive -lz -o $@
