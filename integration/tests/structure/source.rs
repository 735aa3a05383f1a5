//! A crate's product source, read far enough to tell which file defines each name that another uses.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::{
    Attribute, Ident, Item, Type, UseTree, Visibility,
    visit::{self, Visit},
};

/// A path, by its segments. That of a module starts below the crate's root.
pub type Path = Vec<String>;

/// No chain of re-exports is this long, whereas globs can go round for ever.
const LONGEST_CHAIN: usize = 12;

#[derive(Default)]
pub struct Module {
    /// The module whose file it is written in: itself, unless it is inline.
    pub owner: Path,
    /// That file, below `src`.
    pub file: String,
    /// The paths in its code and its private imports.
    pub uses: BTreeSet<Path>,
    /// The type of each inherent `impl` block.
    pub impls: BTreeSet<Path>,
    pub identifiers: BTreeSet<String>,
    defined: BTreeSet<String>,
    /// Each under the name that it is given, or `*`.
    imports: Vec<(String, Path)>,
}

/// Every module but `compat` and those of tests.
#[derive(Default)]
pub struct Source(pub BTreeMap<Path, Module>);

impl Source {
    /// `read` gives the text of a file below `src`, if there is one.
    pub fn load(read: &dyn Fn(&str) -> Option<String>) -> Self {
        let mut source = Self::default();
        source.load_file(&[], &["lib.rs".into(), "main.rs".into()], read);
        source
    }

    fn load_file(&mut self, path: &[String], files: &[String; 2], read: &dyn Fn(&str) -> Option<String>) {
        let (file, text) = files.iter().find_map(|file| Some((file, read(file)?))).expect("each module has a file");
        let syntax = syn::parse_file(&text).unwrap_or_else(|error| panic!("{file}: {error}"));
        self.load_items(path, (path, file), &syntax.items, read);
    }

    fn load_items(
        &mut self,
        path: &[String],
        (owner, file): (&[String], &str),
        items: &[Item],
        read: &dyn Fn(&str) -> Option<String>,
    ) {
        let mut module = Module { owner: owner.to_vec(), file: file.to_owned(), ..Module::default() };
        for item in items {
            let Item::Mod(child) = item else {
                module.defined.extend(name_of(item).map(Ident::to_string));
                module.visit_item(item);
                continue;
            };
            if child.ident != "compat" && !is_for_tests(&child.attrs) {
                module.visit_ident(&child.ident);
                let path = [path, &[child.ident.to_string()]].concat();
                match &child.content {
                    Some((_, items)) => self.load_items(&path, (owner, file), items, read),
                    None => self.load_file(&path, &[".rs", "/mod.rs"].map(|end| path.join("/") + end), read),
                }
            }
        }
        self.0.insert(path.to_vec(), module);
    }

    /// The module that defines the item which a path in `scope` leads to, and the item's name there.
    pub fn definition(&self, scope: &[String], path: &[String]) -> Option<(&Module, String)> {
        let (module, name) = self.resolve(scope, path, LONGEST_CHAIN)?;
        Some((&self.0[&module], name?))
    }

    /// There is no name if the path leads to a module, and nothing at all if it leaves the crate.
    fn resolve(&self, scope: &[String], path: &[String], depth: usize) -> Option<(Path, Option<String>)> {
        let Some((first, rest)) = path.split_first() else { return Some((scope.to_vec(), None)) };
        let (module, child) = (self.0.get(scope)?, [scope, &path[..1]].concat());
        // A function may have the name of a module.
        let item = module.defined.contains(first).then(|| (scope.to_vec(), Some(first.clone())));
        let imported = || {
            let depth = depth.checked_sub(1)?;
            let mut named = module.imports.iter().filter(|(name, _)| name == first).peekable();
            if named.peek().is_some() {
                let mut outward = named.filter(|(_, target)| target[0] != *first || self.0.contains_key(&child));
                return outward.find_map(|(_, it)| self.resolve(scope, &[it, rest].concat(), depth));
            }
            let mut globs = module.imports.iter().filter(|(name, target)| name == "*" && target[0] != *first);
            globs.find_map(|(_, target)| match self.resolve(scope, target, depth / 2)? {
                (module, None) => self.resolve(&module, path, depth),
                _enum => None,
            })
        };
        match first.as_str() {
            "crate" => self.resolve(&[], rest, depth),
            "self" => self.resolve(scope, rest, depth),
            "super" => self.resolve(scope.split_last()?.1, rest, depth),
            _ if !self.0.contains_key(&child) => item.or_else(imported),
            _ if rest.is_empty() => item.or_else(imported).or(Some((child, None))),
            _ => self.resolve(&child, rest, depth),
        }
    }
}

impl Module {
    fn import(&mut self, prefix: &[String], tree: &UseTree, is_private: bool) {
        let extended = |ident: &Ident| [prefix, &[ident.to_string()]].concat();
        let (name, target) = match tree {
            UseTree::Path(it) => return self.import(&extended(&it.ident), &it.tree, is_private),
            UseTree::Group(it) => return it.items.iter().for_each(|tree| self.import(prefix, tree, is_private)),
            UseTree::Name(it) if it.ident == "self" => (prefix.last().unwrap().clone(), extended(&it.ident)),
            UseTree::Name(it) => (it.ident.to_string(), extended(&it.ident)),
            UseTree::Rename(it) => (it.rename.to_string(), extended(&it.ident)),
            UseTree::Glob(_) => ("*".to_owned(), prefix.to_vec()),
        };
        if !target.iter().any(|segment| segment == "compat") {
            self.identifiers.extend(target.iter().chain([&name]).cloned());
            self.uses.extend(is_private.then(|| target.clone()));
            self.imports.push((name, target));
        }
    }

    /// Takes every run of `a::b::c` for a path, unless it follows a dot.
    fn scan(&mut self, tokens: TokenStream) {
        let (mut path, mut punctuation) = (Path::new(), String::new());
        for token in tokens {
            match token {
                TokenTree::Punct(punct) => {
                    if punctuation.ends_with(' ') {
                        punctuation.clear();
                    }
                    punctuation.push(punct.as_char());
                    punctuation.extend((punct.spacing() == Spacing::Alone).then_some(' '));
                    continue;
                }
                TokenTree::Ident(ident) => {
                    self.visit_ident(&ident);
                    if punctuation.trim() != "::" {
                        self.uses.insert(std::mem::take(&mut path));
                    }
                    path.extend((punctuation.trim() != ".").then(|| ident.to_string()));
                }
                TokenTree::Group(group) => self.scan(group.stream()),
                TokenTree::Literal(_) => {}
            }
            punctuation.clear();
        }
        self.uses.insert(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Use(it) if is_for_tests(&it.attrs) => {}
            Item::Impl(it) if is_for_tests(&it.attrs) => {}
            Item::Use(it) => self.import(&[], &it.tree, matches!(it.vis, Visibility::Inherited)),
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_item_impl(&mut self, block: &syn::ItemImpl) {
        if let (None, Type::Path(of)) = (&block.trait_, &*block.self_ty) {
            self.impls.insert(segments(&of.path));
        }
        visit::visit_item_impl(self, block);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.uses.insert(segments(path));
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan(call.tokens.clone());
    }

    fn visit_ident(&mut self, ident: &Ident) {
        self.identifiers.insert(ident.to_string());
    }
}

fn segments(path: &syn::Path) -> Path {
    path.segments.iter().map(|segment| segment.ident.to_string()).collect()
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|it| it.path().is_ident("cfg") && it.parse_args::<Ident>().is_ok_and(|it| it == "test"))
}

fn name_of(item: &Item) -> Option<&Ident> {
    match item {
        Item::Const(it) => Some(&it.ident),
        Item::Enum(it) => Some(&it.ident),
        Item::Fn(it) => Some(&it.sig.ident),
        Item::Macro(it) => it.ident.as_ref(),
        Item::Static(it) => Some(&it.ident),
        Item::Struct(it) => Some(&it.ident),
        Item::Trait(it) => Some(&it.ident),
        Item::Type(it) => Some(&it.ident),
        _ => None,
    }
}
