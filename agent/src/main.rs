fn main() -> std::process::ExitCode {
    podhold::main()
}
