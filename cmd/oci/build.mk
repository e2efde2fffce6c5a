OCI_SOURCES := $(wildcard cmd/oci/*.c) $(LIBRARY_SOURCES)

all: $(BUILD)/bin/runtier-oci

$(BUILD)/bin/runtier-oci: $(call objects,plain,$(OCI_SOURCES))
	@mkdir -p $(@D)
	$(CC) -pie $(LINKING) $(LDFLAGS) $^ $(LIBRARIES) -o $@

.PHONY: speed-oci
speed-oci:
	@packaging/install-deps demo test
	@$(MAKE) -s -j$(JOBS) all
	@$(AS_ROOT) test/speed/oci.py $(BUILD)/bin/runtier-oci
