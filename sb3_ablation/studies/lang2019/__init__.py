"""Lang, Pejic, Passenheim and Schirris (2019): replay and the target network on CartPole."""
