/// Who can see a loaded library's symbols.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Visibility {
    Local,
    Global,
}
