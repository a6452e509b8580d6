from wardfed_coordinator.cli import main

main()
