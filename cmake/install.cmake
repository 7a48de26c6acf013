include(GNUInstallDirs)

install(TARGETS rowcall)
