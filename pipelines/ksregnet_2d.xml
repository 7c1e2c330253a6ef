<?xml version="1.0" encoding="UTF-8"?>
<!-- One slice: golden-angle radial spokes in, deformed images and contours out.
     docs/tracking.md lists the properties. -->
<configuration>
  <version>2</version>

  <readers>
    <reader><dll>gadgetron_core_readers</dll><classname>AcquisitionReader</classname></reader>
    <reader><dll>gadgetron_core_readers</dll><classname>WaveformReader</classname></reader>
  </readers>
  <writers>
    <writer><dll>gadgetron_core_writers</dll><classname>ImageWriter</classname></writer>
  </writers>

  <stream>
    <external>
      <connect address="127.0.0.1" port="18000"/>
      <configuration>

        <!-- One slice is too little work to share out. -->
        <property name="threads" value="1"/>

        <gadget name="spoke_accumulator">
          <property name="spokes" value="13"/>
        </gadget>

        <gadget name="inverse_nufft"/>

        <gadget name="ksregnet_registration">
          <property name="method" value="iterated"/>
          <property name="device" value="auto"/>
        </gadget>

        <gadget name="contour_propagation">
          <!-- <property name="contours" value="target.nii.gz"/> -->
        </gadget>

      </configuration>
    </external>
  </stream>
</configuration>
