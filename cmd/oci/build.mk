# An engine starts this program for every call, and loading shared libraries would be over a third of what it adds to
# runc's time. So it takes the static ones where they are installed; OCI_LIBRARIES='$(LIBRARIES)' turns that off.
static_form = $(firstword $(filter /%,$(foreach suffix,.a _s.a,$(shell $(CC) -print-file-name=$(1:-l%=lib%)$(suffix)))) $(1))
OCI_LIBRARIES ?= $(foreach library,$(LIBRARIES),$(call static_form,$(library)))

all: $(BUILD)/bin/runtier-oci

$(BUILD)/bin/runtier-oci: $(call program,oci,backends bundles seccomp runtime)
	@mkdir -p $(@D)
	$(CC) -pie $(LINKING) $(LDFLAGS) $^ $(OCI_LIBRARIES) -o $@

.PHONY: speed-oci
speed-oci:
	@packaging/install-deps demo test
	@$(MAKE) -s -j$(JOBS) all
	@$(AS_ROOT) test/speed/oci.py $(BUILD)/bin/runtier-oci
