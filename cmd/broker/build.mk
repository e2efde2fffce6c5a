$(call host_program,libexec/runtier/runtier-egress,broker,seccomp runtime,$(LIBRARIES) -lcurl -lz -lbrotlidec -lzstd)
