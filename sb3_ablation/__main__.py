from sb3_ablation.cli import main

main()
