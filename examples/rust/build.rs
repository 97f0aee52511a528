use tegula::Compiler;

fn main() -> Result<(), tegula::Error> {
    Compiler::new().dim("H", 480).dim("W", 640).pitched("img").build("../edges.tg")?;
    Compiler::new().build("cholesky.tg")
}
