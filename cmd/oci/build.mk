# An engine starts this program for every call, and loading shared libraries would be over a third of what it adds to
# runc's time. So it takes the static ones where they are installed; OCI_LIBRARIES='$(LIBRARIES)' turns that off.
static_form = $(firstword $(filter /%,$(foreach suffix,.a _s.a,$(shell $(CC) -print-file-name=$(1:-l%=lib%)$(suffix)))) $(1))
OCI_LIBRARIES ?= $(foreach library,$(LIBRARIES),$(call static_form,$(library)))

$(call host_program,bin/runtier-oci,oci,backends bundles seccomp runtime,$$(OCI_LIBRARIES))

.PHONY: speed-oci
speed-oci:
	$(call prepare,demo test,all)
	@$(AS_ROOT) test/speed/oci.py $(BUILD)/bin/runtier-oci
