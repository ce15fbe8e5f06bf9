fn main() -> std::process::ExitCode {
    saihai::main(std::env::args_os())
}
