include(GNUInstallDirs)

install(TARGETS rowcall)

# systemd looks in lib/, whatever the system calls its library folder.
install(FILES systemd/rowcall.service systemd/rowcall-once.service systemd/rowcall-once.timer
  DESTINATION lib/systemd/system)
install(FILES systemd/rowcall.sysusers DESTINATION lib/sysusers.d RENAME rowcall.conf)
install(FILES systemd/rowcall.tmpfiles DESTINATION lib/tmpfiles.d RENAME rowcall.conf)

install(FILES packaging/rowcall.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES packaging/rowcall.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
  RENAME rowcall)
add_custom_command(TARGET rowcall POST_BUILD COMMAND rowcall schema > rowcall.schema.json)
install(FILES ${PROJECT_BINARY_DIR}/rowcall.schema.json DESTINATION ${CMAKE_INSTALL_DATADIR}/rowcall)
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC OPTIONAL)
install(DIRECTORY docs TYPE DOC PATTERN dev EXCLUDE)
install(DIRECTORY conf TYPE DOC OPTIONAL)
install(FILES packaging/rowcall.toml packaging/rowcall.cron packaging/rowcall.logrotate
  DESTINATION ${CMAKE_INSTALL_DOCDIR}/examples)
