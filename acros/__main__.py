from acros.cli import main

raise SystemExit(main())
