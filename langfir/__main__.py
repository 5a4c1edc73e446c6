from langfir.cli import main

raise SystemExit(main())
