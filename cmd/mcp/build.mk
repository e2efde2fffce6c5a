$(call host_program,libexec/runtier/runtier-mcp,mcp,server seccomp runtime,$(LIBRARIES))
