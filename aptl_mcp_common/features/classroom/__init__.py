"""What an instructor runs a class with: access for a roster, tools and the console."""

EXTENSIONS = {
    "access_role": {"instructor": "instructor_tools:InstructorTools"},
    "flags": {"console": "console.command:add_flags"},
    "command": {"access": "access.command:access", "console": "console.command:console"},
}
