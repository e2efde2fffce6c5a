RUNTIER_SOURCES += $(wildcard cmd/verify/*.c cmd/trial/*.c)
