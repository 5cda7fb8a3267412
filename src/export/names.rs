//! Shortens a name to a width, dropping its least informative parts first.

use crate::base::columns::{cut_middle, width};
use crate::base::text::printable;

/// A kernel's name in at most `columns`.
///
/// A C++ name loses, in this order: its return type and parameters, its namespaces, its innermost
/// template arguments, and the end of its outermost ones.
pub(super) fn shorten(name: &str, columns: usize) -> String {
    let name = printable(name);
    if width(&name) <= columns {
        return name.into();
    }
    let name = name.replace("(anonymous namespace)::", "");
    let mut name = without_signature(&name).to_owned();
    if width(&name) > columns {
        name = without_namespaces(&name);
    }
    for depth in [4, 3, 2] {
        if width(&name) > columns {
            name = without_arguments_from(&name, depth);
        }
    }
    match name.split_once('<') {
        Some((base, _)) if width(&name) > columns && name.ends_with('>') => {
            if width(base) + "<>".len() < columns {
                format!("{}…>", crate::base::columns::start_of(&name, columns - 2))
            } else {
                cut_middle(base, columns)
            }
        }
        _ => cut_middle(&name, columns),
    }
}

/// A C++ name without its return type, parameters and namespaces.
pub(super) fn bare(name: &str) -> String {
    without_namespaces(without_signature(&name.replace("(anonymous namespace)::", "")))
}

fn without_signature(name: &str) -> &str {
    let name = name.strip_prefix("void ").unwrap_or(name);
    let function = name.rsplit_once(" [clone ").map_or(name, |(function, _)| function);
    if !function.ends_with(')') {
        return function;
    }
    let mut depth = 0;
    for (at, c) in function.char_indices().rev() {
        depth += i64::from(c == ')') - i64::from(c == '(');
        if depth == 0 {
            return if at == 0 { function } else { &function[..at] };
        }
    }
    function
}

fn without_namespaces(name: &str) -> String {
    let mut short = String::new();
    let mut parts = name.split("::").peekable();
    while let Some(part) = parts.next() {
        if parts.peek().is_none() {
            short += part;
            break;
        }
        let kept = part.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_');
        short += kept;
        // A template or a function before `::` is no namespace.
        if kept.len() == part.len() {
            short += "::";
        }
    }
    short
}

/// Replaces each list of template arguments that is `limit` deep with `<…>`.
fn without_arguments_from(name: &str, limit: usize) -> String {
    let mut short = String::new();
    let mut depth = 0usize;
    for c in name.chars() {
        if c == '>' {
            depth = depth.saturating_sub(1);
        }
        if depth < limit {
            short.push(c);
        }
        if c == '<' {
            depth += 1;
            if depth == limit {
                short.push('…');
            }
        }
    }
    short
}

#[cfg(test)]
mod tests {
    use super::*;

    const TORCH: &str = "void at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor\
        <c10::Half>, std::array<char*, 1ul> >(int, at::native::FillFunctor<c10::Half>, void (*)(int))";

    #[test]
    fn a_cpp_name_loses_the_least_telling_parts_first() {
        for (columns, expected) in [
            (200, TORCH),
            (
                120,
                "at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<c10::Half>, \
                 std::array<char*, 1ul> >",
            ),
            (80, "vectorized_elementwise_kernel<4, FillFunctor<Half>, array<char*, 1ul> >"),
            (60, "vectorized_elementwise_kernel<4, FillFunctor<…>, array<…> >"),
            (46, "vectorized_elementwise_kernel<4, FillFunctor…>"),
            (29, "vectorized_elementwise_kernel"),
            (20, "vectorized…se_kernel"),
        ] {
            assert_eq!(shorten(TORCH, columns), expected);
        }
    }

    #[test]
    fn other_names_keep_both_ends() {
        let tensile = "Cijk_Ailk_Bljk_HHS_BH_MT128x128x16_MI32x32x8x1_SN_1LDSB0_WG64_4_1_WGM8";
        assert_eq!(shorten(tensile, 30), "Cijk_Ailk_Bljk_…_WG64_4_1_WGM8");
        assert_eq!(shorten("行列積行列積行列積", 9), "行列…列積");
        assert_eq!(shorten("(anonymous namespace)::scale(float*) [clone .kd]", 20), "scale");
    }

    #[test]
    fn mutated_names_fit() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..1500 {
            let mut data = vec![random.u8(..)];
            for _ in 0..random.usize(1..5) {
                let mut name = TORCH.as_bytes().to_vec();
                for _ in 0..random.usize(..8) {
                    let pieces = ["<", ">", "(", ")", "::", "行", "列", "\u{fe0f}", "\x1b", ""];
                    let at = random.usize(..name.len());
                    name.splice(at..=at, random.choice(pieces).unwrap().bytes());
                }
                data.extend(name.into_iter().chain(*b"\n"));
            }
            crate::export::labels::fuzz_kernel_name(&data);
        }
    }
}
