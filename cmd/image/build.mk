# A program of its own, so that a job's start never pays for loading libarchive.
$(call host_program,libexec/runtier/runtier-image,image,bundles seccomp runtime,$(LIBRARIES) -larchive -lz)
