from hiddenprobe.launcher import main

main()
