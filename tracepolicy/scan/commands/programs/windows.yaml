# Windows' shells. Their lines are parsed as a POSIX shell's, so what is not plain in them is unknown.

powershell, pwsh:
  ignore_case: true
  long_flags: true
  options: [-executionpolicy, -ep, -windowstyle, -file, -f]
  folder: [-workingdirectory, -wd]
  when:
    - {with: [-encodedcommand, -enc, -ec, -e], unknown: true}
  script: all
cmd:
  ignore_case: true
  commands:
    /c, /k: {script: all}
    /d, /s, /q: {like: cmd}
wsl: {options: [-d, --distribution, -u, --user], runs: all}
remove-item, ri:
  ignore_case: true
  long_flags: true
  options: [-erroraction, -ea, -include, -exclude, -filter]
  dry_run: -whatif
  deletes: [all, -path, -literalpath]
  when:
    - {without: [1, -path, -literalpath], deletes: stdin}
del, erase, rd: {slash_flags: true, deletes: all}
get-content, gc, import-csv:
  ignore_case: true
  long_flags: true
  reads: [all, -path, -literalpath]
set-content, add-content, clear-content, out-file, new-item:
  ignore_case: true
  long_flags: true
  options: [-value, -encoding, -itemtype, -name, -erroraction]
  dry_run: -whatif
  writes: [1, -path, -literalpath, -filepath]
move-item, move:
  slash_flags: true
  ignore_case: true
  long_flags: true
  dry_run: -whatif
  when:
    - {without: [-path, -literalpath], moves: 1, writes: [2, -destination]}
    - {with: [-path=*, -literalpath=*], moves: [-path, -literalpath], writes: [1, -destination]}
copy-item, copy, xcopy:
  slash_flags: true
  ignore_case: true
  long_flags: true
  dry_run: -whatif
  reads: [1, -path, -literalpath]
  writes: [2, -destination]
robocopy:
  ignore_case: true
  writes: 2
  when:
    - {with: [/mir, /purge], deletes: 2}
format, format-volume, clear-disk, remove-partition, diskpart:
  ignore_case: true
  long_flags: true
  dry_run: -whatif
  harm: {disk_contents: erases a disk}
# What these change is no file and no repository.
stop-computer, restart-computer:
  ignore_case: true
  long_flags: true
  dry_run: -whatif
  harm: {system_operation: shuts down or restarts the machine}
netsh, bcdedit, set-mppreference, set-netfirewall*, set-executionpolicy, set-service:
  unknown: [system_security, system_operation]
vssadmin: {unknown: [stored_data]}
set-location, push-location, pop-location, clear-host, start-sleep: {}
remove-*, clear-*, set-*, reset-*, disable-*, uninstall-*, unregister-*:
  unknown: true
invoke-expression, iex, invoke-command, start-process, foreach-object, %, reg, wmic, sc:
  unknown: true
