//! Finds which files of a crate use which, under any features, leaving out unit tests.
//!
//! It reads tokens rather than syntax, so that paths inside macros count too.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// `from` names `item`, which `to` defines. A file also uses the modules that it declares.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Import {
    pub from: PathBuf,
    pub to: PathBuf,
    item: String,
}

impl fmt::Display for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} uses {} of {}", self.from.display(), self.item, self.to.display())
    }
}

/// The parts of a path such as `crate::base::Error`.
type Names = Vec<String>;

#[derive(Default)]
struct Module {
    /// Several if features choose between them.
    files: Vec<PathBuf>,
    defined: BTreeSet<String>,
    /// What each `use` brings in, by its new name.
    used: BTreeMap<String, Names>,
    globs: Vec<Names>,
    /// Every path in the module, those of one name too, with its file.
    paths: BTreeSet<(PathBuf, Names)>,
}

struct Crate<'a> {
    root: &'a Path,
    modules: BTreeMap<Names, Module>,
}

/// Files are relative to `root`, the folder of `lib.rs`.
pub fn imports_of(root: &Path) -> BTreeSet<Import> {
    let mut all = Crate { root, modules: BTreeMap::new() };
    all.read_file(&[], "lib.rs".into());
    let mut imports = BTreeSet::new();
    for (name, module) in &all.modules {
        for (from, path) in &module.paths {
            let Some((owner, item)) = all.resolve(name, path, 0) else { continue };
            // Naming a module that holds this one uses nothing of it yet.
            if owner == *name || item.is_none() && name.starts_with(&owner) {
                continue;
            }
            let item = item.unwrap_or_else(|| "the module".into());
            let files = all.modules[&owner].files.iter().filter(|to| *to != from);
            imports.extend(files.map(|to| Import {
                from: from.clone(),
                to: to.clone(),
                item: item.clone(),
            }));
        }
    }
    imports
}

impl Crate<'_> {
    fn read_file(&mut self, name: &[String], file: PathBuf) {
        let text = std::fs::read_to_string(self.root.join(&file));
        let text = text.unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        self.modules.entry(name.into()).or_default().files.push(file.clone());
        self.read(name, &file, text.parse().unwrap(), true);
    }

    /// `is_top` is false inside any brackets but a module's own.
    fn read(&mut self, name: &[String], file: &Path, tokens: TokenStream, is_top: bool) {
        const DEFINING: [&str; 8] =
            ["struct", "enum", "union", "trait", "type", "fn", "const", "static"];
        let tokens = Vec::from_iter(tokens);
        let (mut attributes, mut at) = (String::new(), 0);
        while let Some(token) = tokens.get(at) {
            let module = self.modules.get_mut(name).unwrap();
            let [word, next] = [at, at + 1].map(|at| word_at(&tokens, at));
            at += 1;
            match token {
                TokenTree::Group(group) if at > 1 && word_at(&tokens, at - 2) == "#" => {
                    attributes += &group.to_string();
                }
                TokenTree::Group(group) => {
                    // A macro such as `thread_local!` can define items.
                    let is_macro = at > 1 && word_at(&tokens, at - 2) == "!";
                    self.read(name, file, group.stream(), is_top && is_macro);
                    if group.delimiter() == Delimiter::Brace {
                        attributes.clear();
                    }
                }
                TokenTree::Ident(_) if word == "mod" => {
                    self.declare(
                        name,
                        file,
                        next,
                        &tokens[at + 1],
                        &std::mem::take(&mut attributes),
                    );
                    at += 2;
                }
                TokenTree::Ident(_) if word == "use" && next != "<" => {
                    let length = tokens[at..].iter().take_while(|it| it.to_string() != ";").count();
                    module.add_use(file, Vec::new(), &tokens[at..at + length]);
                    at += length;
                }
                TokenTree::Ident(_) if is_top && DEFINING.contains(&&*word) => {
                    module.defined.insert(next);
                }
                TokenTree::Ident(_) => {
                    let is_member = at > 1 && word_at(&tokens, at - 2) == ".";
                    let mut path = vec![word];
                    while word_at(&tokens, at) == ":" && word_at(&tokens, at + 1) == ":" {
                        path.push(word_at(&tokens, at + 2));
                        at += 3;
                    }
                    // A variable may have a module's name.
                    let is_variable = path.len() == 1
                        && path[0].starts_with(char::is_lowercase)
                        && !matches!(tokens.get(at), Some(TokenTree::Group(it)) if it.delimiter() == Delimiter::Parenthesis);
                    if !is_member && !is_variable {
                        module.paths.insert((file.into(), path));
                    }
                }
                _ if word == ";" => attributes.clear(),
                _ => {}
            }
        }
    }

    /// `body` is the token after `mod child`.
    fn declare(
        &mut self,
        parent: &[String],
        file: &Path,
        child: String,
        body: &TokenTree,
        attributes: &str,
    ) {
        if child == "tests" {
            return;
        }
        let name = [parent, std::slice::from_ref(&child)].concat();
        if let TokenTree::Group(body) = body {
            self.modules.entry(name.clone()).or_default().files.push(file.into());
            return self.read(&name, file, body.stream(), true);
        }
        let beside = file.parent().unwrap();
        let chosen = attributes.split("path = \"").skip(1);
        let mut files: Vec<_> =
            chosen.map(|rest| beside.join(rest.split('"').next().unwrap())).collect();
        if files.is_empty() {
            let is_first = file.ends_with("mod.rs") || file.ends_with("lib.rs");
            let stem = if is_first { beside.into() } else { file.with_extension("") }.join(&child);
            let plain = stem.with_extension("rs");
            files.push(if self.root.join(&plain).exists() { plain } else { stem.join("mod.rs") });
        }
        files.into_iter().for_each(|file| self.read_file(&name, file));
        self.modules.get_mut(parent).unwrap().paths.insert((file.into(), vec![child]));
    }

    /// The module that `path` leads to from `start`, and the item there, through any re-exports.
    /// `None` for what is not the crate's.
    fn resolve(
        &self,
        start: &Names,
        path: &[String],
        depth: u32,
    ) -> Option<(Names, Option<String>)> {
        let Some((first, rest)) = path.split_first() else { return Some((start.clone(), None)) };
        // Globs can import each other, and a `use` can name itself.
        let module = self.modules.get(start).filter(|_| depth < 8)?;
        let child = [start, std::slice::from_ref(first)].concat();
        let through =
            |prefix: &[String], rest| self.resolve(start, &[prefix, rest].concat(), depth + 1);
        match &**first {
            "crate" => self.resolve(&Vec::new(), rest, depth),
            "super" => self.resolve(&start.split_last()?.1.into(), rest, depth),
            "self" => self.resolve(start, rest, depth),
            _ if self.modules.contains_key(&child) => self.resolve(&child, rest, depth),
            _ if module.defined.contains(first) => Some((start.clone(), Some(first.clone()))),
            _ if module.used.contains_key(first) => through(&module.used[first], rest),
            _ => module.globs.iter().find_map(|glob| through(glob, path)),
        }
    }
}

impl Module {
    /// Takes in what follows `use`, or the inside of one of its groups.
    fn add_use(&mut self, file: &Path, prefix: Names, tokens: &[TokenTree]) {
        for tree in tokens.split(|token| token.to_string() == ",").filter(|tree| !tree.is_empty()) {
            let words =
                tree.iter().filter(|it| matches!(it, TokenTree::Ident(_))).map(|it| it.to_string());
            let mut path = prefix.clone();
            path.extend(words.take_while(|word| word != "as").filter(|word| word != "self"));
            match tree.last().unwrap() {
                TokenTree::Group(group) => {
                    self.add_use(file, path, &Vec::from_iter(group.stream()))
                }
                TokenTree::Punct(_) => self.globs.push(path),
                last => {
                    let name = Some(last.to_string()).filter(|name| name != "self");
                    self.used
                        .insert(name.unwrap_or_else(|| path.last().unwrap().clone()), path.clone());
                    self.paths.insert((file.into(), path));
                }
            }
        }
    }
}

/// The text of a name or a sign, and nothing for any other token.
fn word_at(tokens: &[TokenTree], at: usize) -> String {
    let word = tokens.get(at).filter(|it| matches!(it, TokenTree::Ident(_) | TokenTree::Punct(_)));
    word.map(TokenTree::to_string).unwrap_or_default()
}
