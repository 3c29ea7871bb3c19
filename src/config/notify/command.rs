//! A notify entry's `command`. Whatever a sender calls a file, that text stays within one argument and is no option.

use std::path::PathBuf;

use super::{NOTIFY_VALUES, OWN_VALUES, template};
use crate::config::{Feed, Origin};
use crate::model::Template;

/// Programs that run an argument as a script, each with the letter of the option that gives it.
const INTERPRETERS: [(&str, char); 11] = [
    ("sh", 'c'),
    ("bash", 'c'),
    ("dash", 'c'),
    ("ash", 'c'),
    ("ksh", 'c'),
    ("zsh", 'c'),
    ("csh", 'c'),
    ("python", 'c'),
    ("perl", 'e'),
    ("ruby", 'e'),
    ("node", 'e'),
];
/// Programs read these as the start of an option, or of a file of options.
const OPTION_MARKS: [char; 3] = ['-', '+', '@'];
/// Stands for a sender's text while an argument is examined.
const MARK: &str = "\0";

#[derive(Debug, Clone)]
pub struct Command {
    /// A bare name is looked for in `PATH`.
    pub program: PathBuf,
    /// The folder of the file that the entry is in.
    pub folder: PathBuf,
    arguments: Vec<Template>,
}

fn marked(argument: &Template) -> String {
    argument.render(|name| if NOTIFY_VALUES[..OWN_VALUES].contains(&name) { "" } else { MARK })
}

impl Command {
    pub(super) fn new(words: &[String], feed: &Feed, origin: &Origin) -> Result<Self, String> {
        let Some((program, arguments)) = words.split_first().filter(|(program, _)| !program.is_empty()) else {
            return Err("command names no program".into());
        };
        if program.contains('{') || words.iter().any(|word| word.contains(MARK)) {
            return Err("a command's program takes no placeholder, and none of its words a NUL".into());
        }
        let arguments = arguments.iter().map(|text| template(text, feed)).collect::<Result<Vec<_>, _>>()?;
        let marked = Vec::from_iter(arguments.iter().map(marked));
        let programs = words.iter().filter_map(|word| word.rsplit('/').next());
        let programs = Vec::from_iter(
            programs.map(|name| name.trim_end_matches(|next: char| next.is_ascii_digit() || next == '.')),
        );
        let letters =
            Vec::from_iter(INTERPRETERS.iter().filter(|(name, _)| programs.contains(name)).map(|(_, letter)| *letter));
        let is_script = |[option, script]: &[String; 2]| {
            option.starts_with('-')
                && !option.starts_with("--")
                && option.contains(&letters[..])
                && script.contains(MARK)
        };
        if marked.iter().any(|text| text.starts_with('-') && text.trim_start_matches('-').starts_with(MARK)) {
            return Err("a placeholder straight after a dash would let a sender choose the option".into());
        } else if marked.array_windows().any(is_script) {
            return Err(
                "a shell or interpreter would run a sender's text: pass it after the script, and use \"$1\" there"
                    .into(),
            );
        }
        let mut command = Self { program: program.into(), folder: ".".into(), arguments };
        origin.resolve(&mut command.folder);
        if program.contains('/') {
            origin.resolve(&mut command.program);
        }
        Ok(command)
    }

    pub fn arguments<'a>(&self, value_of: impl Fn(&str) -> &'a str) -> Vec<String> {
        let argument = |template: &Template| {
            let text = template.render(&value_of).replace(MARK, "\u{fffd}");
            let is_senders_option =
                text.starts_with(OPTION_MARKS) && !template.render(|_| MARK).starts_with(OPTION_MARKS);
            if is_senders_option { format!("./{text}") } else { text }
        };
        self.arguments.iter().map(argument).collect()
    }
}
