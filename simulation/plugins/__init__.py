"""Loading of user-defined classes (plug-ins), and tracking of the files that plug-ins depend on."""
