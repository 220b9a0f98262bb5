//! `tenon pool`: says who holds the memory in a pool's dump, and draws it.

mod dump;
mod map;
mod report;

use std::path::{Path, PathBuf};

use crate::support::{Failure, Result, input, output};
use report::PoolReport;

/// Say who holds the memory in a dump from tenon_pool_dump(), and draw it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct PoolArguments {
    /// The dump, or - for standard input
    dump: PathBuf,
    /// Draw the blocks, with chunks coloured by tag; - is standard output
    #[arg(long, value_name = "OUT.svg")]
    svg: Option<PathBuf>,
    /// Print the report as JSON, with every tag
    #[arg(long)]
    json: bool,
}

const EXAMPLES: &str = "\
Examples:
  tenon pool dump.json
  tenon pool dump.json --svg pool.svg --json";

pub fn run(arguments: &PoolArguments) -> Result<()> {
    let outputs: Vec<&Path> = arguments.svg.iter().map(PathBuf::as_path).collect();
    let uses_stdout = output::check_paths(&arguments.dump, &outputs, arguments.json)?;

    let name = input::name(&arguments.dump);
    let dump = dump::read(input::open(&arguments.dump, dump::LIMITS)?)
        .map_err(|cause| Failure::BadInput(format!("{name}: {cause}")))?;
    let report = PoolReport::new(&dump);

    if let Some(path) = &arguments.svg {
        let file_name = Path::new(&name).file_name().unwrap_or_default().to_string_lossy();
        let title = if dump.label.is_empty() { &*file_name } else { &dump.label };
        output::write(path, |out| map::write(out, title, &dump, &report))?;
    }
    if !uses_stdout {
        output::print_report(&report, arguments.json, |out| report.write(out))?;
    }
    Ok(())
}
