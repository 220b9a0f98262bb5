//! Turns each public module `X` of `src/capi` into `include/tenon/X.h`, and lists their functions
//! in `cmake/tenon.map`. Part of the build script.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::parts::{PARTS, header_modules};

const MODULES: &str = "src/capi";
const MAP: &str = "cmake/tenon.map";
const MAJOR: &str = env!("CARGO_PKG_VERSION_MAJOR");
const MINOR: &str = env!("CARGO_PKG_VERSION_MINOR");
const PATCH: &str = env!("CARGO_PKG_VERSION_PATCH");

pub fn generate() {
    println!("cargo::rerun-if-changed={MODULES}");
    println!("cargo::rerun-if-changed={MAP}");
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap()).join("generated");
    if out.exists() {
        fs::remove_dir_all(&out).unwrap();
    }
    let write = |path: &str, text: String| {
        fs::create_dir_all(out.join(path).parent().unwrap()).unwrap();
        fs::write(out.join(path), text).unwrap();
    };

    let modules = read_modules();
    for name in modules.keys() {
        write(&format!("include/tenon/{name}.h"), header(name, &modules));
    }
    write("include/tenon.h", umbrella(&modules));
    write(MAP, version_script(&modules));
}

struct Module {
    path: PathBuf,
    text: String,
}

/// By name.
type Modules = BTreeMap<String, Module>;

fn read_modules() -> Modules {
    let paths =
        PARTS.into_iter().flat_map(header_modules).chain([Path::new(MODULES).join("base.rs")]);
    let read = |path: PathBuf| {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        (name, Module { text: fs::read_to_string(&path).unwrap(), path })
    };
    paths.map(read).collect()
}

fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

fn is_exported(word: &str) -> bool {
    word.starts_with("tenon_") || word.starts_with("TENON_")
}

/// The C names that a module declares, in order, each with its line.
fn items(module: &str) -> impl Iterator<Item = (&str, &str)> {
    let public = module.lines().filter(|line| line.starts_with("pub "));
    public.filter_map(|line| Some((words(line).find(|word| is_exported(word))?, line)))
}

fn header(name: &str, modules: &Modules) -> String {
    let Module { path, text: module } = &modules[name];
    let preamble: String = module
        .lines()
        .map_while(|line| line.strip_prefix("//!"))
        .map(|line| format!(" *{line}\n"))
        .collect();
    let imports: Vec<_> = module
        .split("\nuse super::")
        .skip(1)
        .filter_map(|rest| rest.split(';').next())
        .filter(|import| !import.starts_with("support"))
        .flat_map(words)
        .collect();
    // Every header needs export.h, which most get through base.h.
    let mut includes =
        String::from(if imports.contains(&"base") { "" } else { "#include <tenon/export.h>\n" });
    for other in modules.keys().filter(|other| imports.contains(&other.as_str())) {
        includes += &format!("#include <tenon/{other}.h>\n");
    }
    if !includes.is_empty() {
        includes += "\n";
    }
    let guard = format!("TENON_{}_H", name.to_uppercase());
    let body = in_source_order(&declarations(path, module), module);
    let path = path.display();
    format!(
        "/*\n{preamble} */\n\n\
         /* Generated from {path} by `make headers`. Do not edit. */\n\n\
         #ifndef {guard}\n#define {guard}\n\n\
         #include <stddef.h>\n#include <stdint.h>\n\n{includes}\
         #ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n{body}\
         #ifdef __cplusplus\n}}\n#endif\n\n#endif /* {guard} */\n"
    )
}

/// Runs cbindgen on one module.
fn declarations(source: &Path, module: &str) -> String {
    let mut config = cbindgen::Config {
        language: cbindgen::Language::C,
        documentation_style: cbindgen::DocumentationStyle::Doxy,
        no_includes: true,
        usize_is_size_t: true,
        tab_width: 4,
        ..Default::default()
    };
    // Otherwise a type that no function of this module uses is left out.
    config.export.include = items(module).map(|(item, _)| item.to_owned()).collect();
    let bindings = cbindgen::Builder::new().with_config(config).with_src(source).generate();
    let mut text = Vec::new();
    bindings.unwrap_or_else(|error| panic!("{error}")).write(&mut text);
    String::from_utf8(text).unwrap()
}

/// cbindgen groups declarations by kind, which separates flags from their struct and structs from
/// their function.
fn in_source_order(declarations: &str, module: &str) -> String {
    let blocks = declarations.split("\n\n").map(str::trim).filter(|block| !block.is_empty());
    let mut pending: BTreeMap<_, _> =
        blocks.map(|block| (declared_name(block), block.to_owned())).collect();
    for (name, line) in items(module).filter(|(_, line)| line.starts_with("pub const ")) {
        let block = pending.get_mut(name).unwrap();
        let (comment, definition) = block.split_at(block.find("#define").unwrap());
        *block = format!("{comment}{}", constant(name, line, definition));
    }
    let mut body = String::new();
    for (name, _) in items(module) {
        emit(name, &mut pending, &mut body);
    }
    assert!(pending.is_empty(), "public without a tenon_ prefix: {:?}", pending.keys());
    body
}

/// Turns cbindgen's macro into two declarations, which export.h explains. The first has the type
/// from the Rust `line`, and a plain number, because cffi reads nothing else.
fn constant(name: &str, line: &str, definition: &str) -> String {
    let kind = match words(line).nth(3).unwrap() {
        "usize" => "size_t".to_owned(),
        alias if is_exported(alias) => alias.to_owned(),
        integer => format!("{}_t", integer.replace('i', "int").replace('u', "uint")),
    };
    let number = |literal: &str| match literal.trim_end_matches(['u', 'l']).parse::<u64>() {
        Ok(number) => number,
        Err(_) => panic!("write {name} as a number, or as a shift of one"),
    };
    let expression = definition.split_once(name).unwrap().1.trim();
    let (base, shift) =
        expression.trim_matches(['(', ')']).split_once(" << ").unwrap_or((expression, "0"));
    let value = number(base) << number(shift);
    let suffix = if i64::try_from(value).is_ok() { "" } else { "u" };
    let expression = expression.replacen(base, &format!("TENON_LITERAL({base})"), 1);
    format!("static const {kind} {name} = {value}{suffix};\n#define {name} {expression}")
}

/// Writes a declaration, after any that it needs.
fn emit(name: &str, pending: &mut BTreeMap<String, String>, body: &mut String) {
    let Some(block) = pending.remove(name) else { return };
    for word in words(&without_comments(&block)) {
        emit(word, pending, body);
    }
    for line in with_short_comments(&block).lines() {
        if !line.starts_with([' ', '/', '#']) && line.contains(&format!("{name}(")) {
            *body += "TENON_API\n";
        }
        // Every struct has a typedef, so only its own declaration needs the keyword.
        if line.starts_with(&format!("typedef struct {name} ")) {
            *body += line;
        } else {
            *body += &line.replace("struct tenon_", "tenon_");
        }
        *body += "\n";
    }
    *body += "\n";
}

/// Puts each comment that has one line of text on one line.
fn with_short_comments(block: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for line in block.lines() {
        match &mut lines[..] {
            [.., open, text] if open.ends_with("/**") && line.ends_with("*/") => {
                *open += &format!("{} */", &text.trim_start()[1..]);
                lines.pop();
            }
            _ => lines.push(line.to_owned()),
        }
    }
    lines.join("\n")
}

fn without_comments(block: &str) -> String {
    let code = block.lines().filter(|line| !line.trim_start().starts_with(['/', '*']));
    code.collect::<Vec<_>>().join("\n")
}

fn declared_name(block: &str) -> String {
    let code = without_comments(block);
    let name = match code.split_once('(') {
        _ if code.starts_with("#define") => words(&code).nth(1),
        Some((before, after)) if !code.contains('{') => match after.strip_prefix('*') {
            Some(function_pointer) => words(function_pointer).next(),
            None => words(before).next_back(),
        },
        _ => words(&code).next_back(),
    };
    name.unwrap_or_default().to_owned()
}

fn umbrella(modules: &Modules) -> String {
    let includes: String =
        modules.keys().map(|name| format!("#include <tenon/{name}.h>\n")).collect();
    format!(
        "/* All of Tenon. Start with tenon/base.h, which has the rules that every call follows. */\n\n\
         /* Generated by `make headers`. Do not edit. */\n\n\
         #ifndef TENON_H\n#define TENON_H\n\n\
         /** The version of these headers. tenon_version_string() gives the library's. */\n\
         #define TENON_VERSION_MAJOR {MAJOR}\n\
         #define TENON_VERSION_MINOR {MINOR}\n\
         #define TENON_VERSION_PATCH {PATCH}\n\
         #define TENON_VERSION_STRING \"{MAJOR}.{MINOR}.{PATCH}\"\n\n\
         {includes}\n#endif /* TENON_H */\n"
    )
}

/// Keeps the nodes of earlier releases as they are, and puts every other function in this one's.
fn version_script(modules: &Modules) -> String {
    let node = format!("TENON_{MAJOR}.{MINOR}");
    let committed = fs::read_to_string(MAP).unwrap_or_default();
    let mut released = String::new();
    let mut parent = None;
    for text in committed.split("\n\n").filter(|text| text.starts_with("TENON_")) {
        match text.split(' ').next() {
            Some(name) if name != node => parent = Some(name),
            _ => break,
        }
        released += &format!("{}\n\n", text.trim_end());
    }

    let mut added: Vec<_> = modules
        .values()
        .flat_map(|module| items(&module.text))
        .filter(|(name, line)| {
            line.contains("\"C\" fn tenon_") && !words(&released).any(|word| word == *name)
        })
        .map(|(name, _)| format!("        {name};\n"))
        .collect();
    added.sort();
    let global = if added.is_empty() { "" } else { "    global:\n" };
    let end = parent.map_or("    local:\n        *;\n};".into(), |parent| format!("}} {parent};"));
    format!(
        "/* Every exported symbol, by the release that added it. Updated by `make headers`. */\n\n\
         {released}{node} {{\n{global}{}{end}\n",
        added.concat()
    )
}
